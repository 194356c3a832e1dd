FROM golang:1.27-alpine AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
# `berth version` prints COMMIT. It is an argument because the build context has no Git repository.
ARG COMMIT
RUN CGO_ENABLED=0 go build -trimpath -ldflags="-s -X github.com/berth/berth/cmd/berth/internal/cli.commit=$COMMIT" -o /berth ./cmd/berth

# Alpine has the root certificates, and a wget for health checks.
FROM alpine:3.23
RUN adduser -D -u 10001 -h /var/lib/berth berth
COPY --from=build /berth /usr/local/bin/berth
USER 10001
WORKDIR /var/lib/berth
ENTRYPOINT ["berth"]
CMD ["worker"]
