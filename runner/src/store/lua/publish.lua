-- Replaces a handler's release, unless someone else has since it was read.
--
-- KEYS   the queue, the tenant's catalog
-- ARGV   the queue's name, the revision that was read, the new revision, the release, 1 if deployed
-- Reply  1 if it was replaced, or had been by this same call
--
-- It works on a full Redis, where a rollback or an undeploy may be the way out.

local q, catalog = queue(1), KEYS[QUEUE_KEYS + 1]
local name, expected, revision, release, deployed = unpack(ARGV)

proceed_when_full(q)
local current = call('HGET', q.meta, 'revision') or ''
if current == expected then
  call('HSET', q.meta, 'revision', revision, 'release', release, 'deployed', deployed)
  call('HSET', catalog, name, deployed)
end
return (current == expected or current == revision) and 1 or 0
