package ec2sim

// AccountID is the account of a simulator until SetAccountID changes it.
const AccountID = "111122223333"

// SetAccountID changes the account that owns the simulator's resources.
func (a *API) SetAccountID(accountID string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.accountID = accountID
}

func (a *API) getCallerIdentity(query) (response, error) {
	return struct {
		Account string `xml:"GetCallerIdentityResult>Account"`
	}{a.accountID}, nil
}
