// Package bindings has no Go but the tests of its folders, which hold librdmanet's bindings
// and examples for other languages. scripts/test-lib runs them.
package bindings
