-- Fails unless Redis would take a write that uses memory. It changes nothing.
--
-- KEYS   a key that does not exist
-- Reply  0

return redis.call('LPUSHX', KEYS[1], '')
