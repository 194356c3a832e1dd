package cli

import (
	"cmp"
	"fmt"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// commit is the Git commit of this build, which the Makefile and the Dockerfile set with the linker's -X flag. The
// module's version is no substitute, because it is "(devel)" in a checkout that is built with -buildvcs=false.
var commit string

func newVersionCommand() *cobra.Command {
	return &cobra.Command{Use: "version", Short: "Show the version", Args: cobra.NoArgs, Run: func(cmd *cobra.Command, _ []string) {
		if info, ok := debug.ReadBuildInfo(); ok {
			fmt.Fprintln(cmd.OutOrStdout(), "berth", cmp.Or(commit, info.Main.Version), info.GoVersion)
		}
	}}
}
