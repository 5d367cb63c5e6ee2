// Package pages gets memory from the operating system, outside Go's heap, for
// a device to read and write.
package pages

// Map returns size bytes of zeroed, page-aligned memory.
func Map(size int) ([]byte, error) { return mapPages(size) }

// Unmap gives back what Map returned. Nothing may touch it afterwards.
func Unmap(mem []byte) { must(unmap(mem)) }

// Discard gives back the pages of what Map returned but keeps its addresses
// valid, and never reuses them: a stale slice then reads and writes memory
// that means nothing. A page table is freed once all that it maps is discarded.
func Discard(mem []byte) { must(discard(mem)) }

// must stops the program on a failure that only a foreign slice can cause.
func must(err error) {
	if err != nil {
		panic("pages: " + err.Error())
	}
}
