#!/bin/sh
# Gives PostgreSQL's role "temporal" the password in PASSWORD_FILE, which Temporal's containers read. The password is
# POSTGRES_PASSWORD if that is set, and is otherwise generated once. The script can be run again.
#
# It connects through PostgreSQL's Unix socket, where the image requires no password, so it also works on a volume that
# was created with another password.
set -eu
umask 077

password=${POSTGRES_PASSWORD:-}
if [ -z "$password" ] && [ -s "$PASSWORD_FILE" ]; then
	password=$(cat "$PASSWORD_FILE")
elif [ -z "$password" ]; then
	password=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
fi

# psql reads the password from the environment and quotes it, so it is in no process's arguments.
NEW_PASSWORD=${password:?} psql --no-psqlrc --quiet --set ON_ERROR_STOP=1 --username temporal --dbname postgres <<'SQL'
\getenv password NEW_PASSWORD
ALTER ROLE temporal PASSWORD :'password';
SQL

printf %s "$password" >"$PASSWORD_FILE.new"
# Temporal's images run as user 1000.
chown 1000 "$PASSWORD_FILE.new"
mv "$PASSWORD_FILE.new" "$PASSWORD_FILE"
