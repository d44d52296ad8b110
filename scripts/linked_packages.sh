#!/usr/bin/env bash
# Prints the Debian packages of the libraries that a binary names. They bring the rest along.
set -euo pipefail

readelf --dynamic "$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' | while read -r library; do
  dpkg-query --search "*/$(uname -m)-linux-gnu/$library" | cut -d: -f1
done | sort -u
