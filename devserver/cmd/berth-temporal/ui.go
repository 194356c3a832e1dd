package main

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"time"

	uiserver "github.com/temporalio/ui-server/v2/server"
	uiconfig "github.com/temporalio/ui-server/v2/server/config"
	uioptions "github.com/temporalio/ui-server/v2/server/server_options"
)

// startUI serves the Web UI and its HTTP API in the background, until the returned server is closed.
func startUI(ports ports) (*http.Server, error) {
	handler, err := extractHandler(uiserver.NewServer(uioptions.WithConfigProvider(&uiconfig.Config{
		TemporalGRPCAddress: formatAddress(ports.frontend),
		Host:                loopback,
		Port:                ports.ui,
		EnableUI:            true,
		DefaultNamespace:    namespace,
		HideLogs:            true,
		// Disable the requests that would leave this machine.
		DisableNewsFetch:   true,
		NotifyOnNewVersion: false,
		// Safari drops a secure CSRF cookie on plain HTTP, even from loopback.
		CORS: uiconfig.CORS{CookieInsecure: true},
	})))
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", formatAddress(ports.ui))
	if err != nil {
		return nil, fmt.Errorf("serve the Web UI: %w; pass another --ui-port", err)
	}
	server := &http.Server{Handler: requireLoopbackHost(handler), ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // Serve returns when the server is closed.
	return server, nil
}

// extractHandler returns the router of ui, which is an unexported field. The library has no option for middleware on
// all routes, and a reverse proxy in front of it would leave the library's own port open without the Host check.
func extractHandler(ui *uiserver.Server) (http.Handler, error) {
	if field := reflect.ValueOf(ui).Elem().FieldByName("httpServer"); field.Kind() == reflect.Pointer {
		if handler, ok := reflect.TypeAssert[http.Handler](reflect.NewAt(field.Type().Elem(), field.UnsafePointer())); ok {
			return handler, nil
		}
	}
	return nil, errors.New("this version of ui-server has no http.Handler in Server.httpServer; pass --headless")
}

// requireLoopbackHost rejects a request whose Host header is neither localhost nor a loopback address. Otherwise any web
// page could start operations through DNS rebinding, in which the page's own host name is made to resolve to 127.0.0.1.
// Any port is accepted, so that an SSH tunnel works.
func requireLoopbackHost(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := (&url.URL{Host: r.Host}).Hostname()
		if !strings.EqualFold(host, "localhost") && !net.ParseIP(host).IsLoopback() {
			http.Error(w, "the Host header must be localhost or a loopback address", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
