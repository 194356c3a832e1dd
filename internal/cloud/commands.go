package cloud

// CommandFormatter is implemented for a cloud that has a command-line client.
type CommandFormatter interface {
	// FormatStartCommand returns the shell command with which a person starts the server.
	FormatStartCommand(server Server) string
}
