# shellcheck shell=sh
# The guest's side of the response frame, which frame.go describes and decodes.

# write_response COMMAND... buffers the command's standard output and writes it as one frame.
# The buffer is a variable, because every filesystem of the guest may be full.
# shellcheck disable=SC2154 # The line before the script's last command sets nonce.
write_response() {
	command -v awk >/dev/null || {
		echo "the guest lacks the program awk" >&2
		exit 127
	}
	payload=$("$@")
	# The shell writes each chunk with one system call, which a pipe keeps apart from other writers' output.
	printf '%s\n' "$payload" | encode_chunks | while IFS= read -r chunk; do
		printf '<berth:%s:%s>\n' "$nonce" "$chunk"
	done
}

# encode_chunks prints INDEX:DATA for each chunk of its input. Chunk 0 has the length and the Adler-32 checksum.
encode_chunks() {
	LC_ALL=C awk '
		function append_byte(value) {
			low = (low + value) % 65521
			high = (high + low) % 65521
			byte_count++
			if (length(chunks[chunk_count]) >= 900) chunk_count++
			is_plain = value >= 32 && value <= 126 && value != 37 && value != 60 && value != 62
			chunks[chunk_count] = chunks[chunk_count] sprintf(is_plain ? "%c" : "%%%02X", value)
		}
		BEGIN {
			low = chunk_count = 1
			for (i = 1; i < 256; i++) byte_values[sprintf("%c", i)] = i
		}
		{
			for (i = 1; i <= length($0); i++) append_byte(byte_values[substr($0, i, 1)])
			append_byte(10)
		}
		END {
			printf "0:%d %04x%04x\n", byte_count, high, low
			for (i = 1; i <= chunk_count; i++) print i ":" chunks[i]
		}'
}
