// Package sockets does to sockets what package net does not offer.
package sockets
