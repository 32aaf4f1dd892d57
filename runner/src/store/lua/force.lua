-- Runs one small write even if Redis is full, for what an operator or a runner needs to recover.
--
-- KEYS   its key
-- ARGV   its name, then what follows the key
-- Reply  its reply

-- A full Redis refuses a script only at its first write, and only if that can use memory.
redis.call('PERSIST', KEYS[1])
return redis.call(ARGV[1], KEYS[1], unpack(ARGV, 2))
