"""The unit file, its installation and the notifications to systemd."""
