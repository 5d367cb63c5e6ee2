package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
)

// An overlay is the content of the file that the go command's -overlay names.
type overlay struct{ Replace map[string]string }

// redirectOverlay makes the entries of the user's overlay that lie in the GOROOT
// original apply to its copy, patched. An overlay with no such entry is left alone.
func redirectOverlay(line *commandLine, original, patched string) error {
	if line.flags["overlay"] == "" || original == patched {
		return nil
	}
	// The go command resolves these paths after it has obeyed -C.
	dir, err := filepath.Abs(line.flags["C"])
	if err != nil {
		return err
	}
	absolute := func(name string) string {
		if filepath.IsAbs(name) {
			return name
		}
		return filepath.Join(dir, name)
	}
	var users overlay
	text, err := os.ReadFile(absolute(line.flags["overlay"]))
	if err == nil {
		err = json.Unmarshal(text, &users)
	}
	if err != nil {
		return fmt.Errorf("reading the overlay %s: %w", line.flags["overlay"], err)
	}

	ours, redirected := overlay{map[string]string{}}, false
	for name, replacement := range users.Replace {
		if inRoot, err := filepath.Rel(original, absolute(name)); err == nil && filepath.IsLocal(inRoot) {
			before, _ := os.ReadFile(absolute(name)) // the overlay may add a file
			after, _ := os.ReadFile(filepath.Join(patched, inRoot))
			if !bytes.Equal(before, after) {
				return fmt.Errorf("the overlay replaces %s, which rdmago must change too. Take it out of the overlay", name)
			}
			name, redirected = filepath.Join(patched, inRoot), true
		}
		ours.Replace[name] = replacement
	}
	if !redirected {
		return nil
	}
	// This process will be the go command, and cannot remove a file afterwards. So the
	// file stays in the cache, where builds that run at the same time may share it.
	if text, err = json.Marshal(ours); err != nil {
		return err
	}
	name := filepath.Join(patched, fmt.Sprintf("overlay-%x.json", sha256.Sum256(text)))
	unfinished := fmt.Sprintf("%s.%d", name, os.Getpid())
	if err := os.WriteFile(unfinished, text, 0o666); err != nil {
		return err
	}
	line.setFlag("overlay", name)
	return os.Rename(unfinished, name)
}
