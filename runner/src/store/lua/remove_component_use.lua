-- Ends one version's use of a component, and deletes the component if that was the last.
--
-- KEYS   the component
-- ARGV   the use
-- Reply  nothing

redis.call('HDEL', KEYS[1], ARGV[1])
if redis.call('HLEN', KEYS[1]) == redis.call('HEXISTS', KEYS[1], 'wasm') then
  redis.call('UNLINK', KEYS[1])
end
