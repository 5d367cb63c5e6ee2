package status

// namePrefix starts the name of every socket. Its number is the version of the reply.
// Tests change it, so that they find only their own sockets.
var namePrefix = "@rdmanet/status/1/"
