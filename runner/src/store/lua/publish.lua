-- Replaces a handler's deployment, unless someone else has since it was read.
--
-- KEYS   the queue, the tenant's catalog, the `meta` of each queue that the deployment was checked against
-- ARGV   the queue's name, the revision that was read, the new revision, the deployment, 1 if deployed,
--        1 if it was checked against all of the tenant's deployments, then the revision of each
-- Reply  1 if it was replaced, or had been by this same call
--
-- It works on a full Redis, where a rollback or an undeploy may be the way out.

local q, catalog = queue(1), KEYS[QUEUE_KEYS + 1]
local name, expected, revision, deployment, deployed, checked = unpack(ARGV, 1, 6)

local function others_are_unchanged()
  local count = #KEYS - QUEUE_KEYS - 1
  for i = 1, count do
    if (call('HGET', KEYS[QUEUE_KEYS + 1 + i], 'revision') or '') ~= ARGV[6 + i] then
      return false
    end
  end
  return call('HLEN', catalog) <= count
end

proceed_when_full(q)
local current = call('HGET', q.meta, 'revision') or ''
if current == expected then
  if checked == '1' and not others_are_unchanged() then
    return 0
  end
  call('HSET', q.meta, 'revision', revision, 'release', deployment, 'deployed', deployed)
  call('HSET', catalog, name, deployed)
end
return (current == expected or current == revision) and 1 or 0
