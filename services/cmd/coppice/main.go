// Command coppice is the command line, the five services, and the processes that shoots are made of.
package main

import (
	"os"

	"github.com/coppice-dev/coppice/services/cmd/coppice/cli"
)

func main() { os.Exit(cli.Main()) }
