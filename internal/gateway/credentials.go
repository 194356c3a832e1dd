package gateway

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// ownCommonName is the subject and the issuer of a certificate that berth has created.
const ownCommonName = "berth"

// LoadOrCreateCredentials returns the certificate and token in directory, and creates them if there is no token.
// The certificate is self-signed, and is valid for loopback and hosts, which are DNS names or IP addresses.
// If hosts is not empty and differs from the certificate's, a new certificate replaces it, with the same key and token.
func LoadOrCreateCredentials(directory string, hosts []string) (files Security, isReissued bool, err error) {
	files = Security{CertFile: filepath.Join(directory, "cert.pem"), KeyFile: filepath.Join(directory, "key.pem"), TokenFile: filepath.Join(directory, "token")}
	template, err := buildCertificateTemplate(hosts)
	if err != nil {
		return files, false, err
	}
	// The token is written last, so if it exists, the certificate and the key are complete.
	if _, err := os.Stat(files.TokenFile); errors.Is(err, fs.ErrNotExist) {
		return files, false, createCredentials(files, template)
	}
	pair, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
	if err != nil {
		return files, false, fmt.Errorf("read --own-credentials %s: %w; delete %s to create new ones", directory, err, files.TokenFile)
	}
	if len(hosts) == 0 || slices.Equal(listSubjectNames(pair.Leaf), listSubjectNames(template)) {
		return files, false, nil
	}
	if key, isSigner := pair.PrivateKey.(crypto.Signer); isSigner && pair.Leaf.Issuer.CommonName == ownCommonName {
		return files, true, writeCertificate(files.CertFile, template, key)
	}
	for _, host := range hosts {
		if err := pair.Leaf.VerifyHostname(strings.TrimSpace(host)); err != nil {
			return files, false, fmt.Errorf("%s was not created by berth, and does not cover --own-hosts: %w; replace it", files.CertFile, err)
		}
	}
	return files, false, nil
}

var hostNamePattern = regexp.MustCompile(`^(\*\.)?[-_a-z0-9]+(\.[-_a-z0-9]+)*$`)

func buildCertificateTemplate(hosts []string) (*x509.Certificate, error) {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: ownCommonName}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(10, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range append([]string{"localhost", "127.0.0.1", "::1"}, hosts...) {
		name := strings.ToLower(strings.TrimSpace(host))
		switch address := net.ParseIP(strings.Trim(name, "[]")); {
		case address != nil:
			template.IPAddresses = append(template.IPAddresses, address)
		case hostNamePattern.MatchString(name):
			template.DNSNames = append(template.DNSNames, name)
		default:
			return nil, fmt.Errorf("--own-hosts has %q; give a DNS name or an IP address, without a port", host)
		}
	}
	return template, nil
}

// listSubjectNames returns the certificate's alternative names with their types, sorted and without duplicates.
func listSubjectNames(certificate *x509.Certificate) (names []string) {
	for _, name := range certificate.DNSNames {
		names = append(names, "DNS:"+strings.ToLower(name))
	}
	for _, address := range certificate.IPAddresses {
		names = append(names, "IP:"+address.String())
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func createCredentials(files Security, template *x509.Certificate) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	keyBytes, err := x509.MarshalPKCS8PrivateKey(key)
	if err := cmp.Or(err, os.MkdirAll(filepath.Dir(files.KeyFile), 0o700)); err != nil {
		return err
	}
	if err := errors.Join(
		replaceFile(files.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes})),
		writeCertificate(files.CertFile, template, key),
	); err != nil {
		return err
	}
	return replaceFile(files.TokenFile, []byte(rand.Text()+"\n"))
}

func writeCertificate(path string, template *x509.Certificate, key crypto.Signer) error {
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	return replaceFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
}

// replaceFile writes through a rename, so that neither a reader nor a crash of the process finds a partial file.
func replaceFile(path string, content []byte) error {
	if err := os.WriteFile(path+".new", content, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
