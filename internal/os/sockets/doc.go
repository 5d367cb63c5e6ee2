// Package sockets writes to sockets in a way that package net does not offer.
package sockets
