package apiclient

// HasToken reports whether WaitForToken would return at once. It takes no token.
func (l *RateLimiter) HasToken(bucket Bucket) bool { return l.getLimiter(bucket).Tokens() >= 1 }
