package iwarp

// Abort implements [fabric.Endpoint].
func (e *endpoint) Abort(cause error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.end(cause)
}
