#!/bin/sh
# Creates the namespace and berth's search attributes. It can be run again.
set -eu

namespace=${TEMPORAL_NAMESPACE:-default}
temporal operator namespace describe --namespace "$namespace" >/dev/null 2>&1 ||
	temporal operator namespace create --namespace "$namespace" --retention 30d
temporal operator search-attribute create --namespace "$namespace" \
	--name BerthCloud --type Keyword --name BerthServer --type KeywordList --name BerthVolume --type KeywordList \
	--name BerthState --type Keyword
