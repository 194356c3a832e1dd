package activities

import (
	"cmp"
	"context"
	"strings"

	"github.com/berth/berth/api"
	"github.com/berth/berth/internal/cloud"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/guest"
)

// BindCloud returns "NAME@ACCOUNT", which only a worker whose cloud NAME has that cloud.Traits.Account resolves.
// An operation uses it after its first read, because the same name may mean another account on another worker.
func BindCloud(name, account string) string {
	if account == "" {
		return name
	}
	return name + api.AccountSeparator + account
}

// ParseCloud splits a result of BindCloud. account is empty for a name that is not bound.
func ParseCloud(boundName string) (name, account string) {
	name, account, _ = strings.Cut(boundName, api.AccountSeparator)
	return name, account
}

// BoundClouds resolves the names that BindCloud returns, as well as plain ones.
type BoundClouds struct{ Configured Clouds }

// GetDriver implements Clouds. It fails with WrongAccount if the name is bound to another account than the driver's.
func (c BoundClouds) GetDriver(ctx context.Context, boundName string) (cloud.Driver, error) {
	name, expected := ParseCloud(boundName)
	driver, err := c.Configured.GetDriver(ctx, name)
	if err != nil || expected == "" {
		return driver, err
	}
	if actual := driver.Properties().Account; actual != expected {
		return nil, fault.Errorf(fault.WrongAccount, "the operation began in account %s, but cloud %q of this worker is account %s; "+
			"give every worker the same settings for that cloud", expected, name, cmp.Or(actual, "unknown"))
	}
	return driver, nil
}

// GetChannel implements Clouds, and fails as Driver does.
func (c BoundClouds) GetChannel(ctx context.Context, boundName string) (guest.Channel, error) {
	if _, err := c.GetDriver(ctx, boundName); err != nil {
		return nil, err
	}
	name, _ := ParseCloud(boundName)
	return c.Configured.GetChannel(ctx, name)
}

// GetAccount returns the account of a cloud, as the argument for BindCloud.
func (a *Activities) GetAccount(ctx context.Context, cloudName string) (account string, err error) {
	err = a.runInspection(ctx, cloudName, func(_ context.Context, driver cloud.Driver) error {
		account = driver.Properties().Account
		return nil
	})
	return account, err
}

// getCloud returns the name of the cloud to inspect, which is bound if an earlier read has found the account.
func (in Inspection[Request]) getCloud() string { return BindCloud(in.Request.GetCloud(), in.Account) }
