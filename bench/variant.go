package main

import (
	"os"
	"os/exec"
)

// A variant is a contender whose workers are started in a way of their own.
type variant struct {
	goNetwork
	adjust func(worker *exec.Cmd)
}

// baselineSuffix, after this program's name, gives the name of the same program as built with
// the library of the commit in scripts/baseline. So this package may use only that commit's API.
const baselineSuffix = "-baseline"

func fromBaseline(worker *exec.Cmd) { worker.Path += baselineSuffix }

// withoutSharing gives each connection a queue pair of its own.
func withoutSharing(worker *exec.Cmd) {
	worker.Env = append(worker.Env, "RDMANET="+os.Getenv("RDMANET")+",share=off")
}
