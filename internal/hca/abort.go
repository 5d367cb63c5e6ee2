package hca

// Abort implements [fabric.Endpoint].
func (e *endpoint) Abort(cause error) { e.down(cause) }
