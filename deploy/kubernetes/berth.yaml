# See docs/configuration.md. As it is, each cloud has its SDK's default settings.
