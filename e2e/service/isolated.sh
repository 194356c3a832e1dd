#!/bin/sh
# Runs a command in a network namespace of its own: the default ports are free there, one
# address is not loopback, and nothing else can be reached. Its mounts are private too.
exec unshare --net --mount sh -ec 'ip link set lo up; ip address add 192.0.2.1/32 dev lo; exec "$@"' sh "$@"
