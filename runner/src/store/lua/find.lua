-- Looks up jobs that have not finished. It writes nothing.
--
-- KEYS   the queue
-- ARGV   how many of each history's last bytes to give, then ids. With none, a record's body is
--        cut short too
-- Reply  for each, nil or {state, record, time, version, history}. The time is when a waiting job
--        is due, when a running one was claimed, or when a dead one died.

local q = queue(1)
local history_bytes = tonumber(next_arg())

local function locate(id)
  local job = find_waiting(q, id)
  if job then
    return { 'waiting', encode(job), due_of(job.position), 0 }
  end
  local entry = call('HGET', q.running, id)
  if entry then
    local fence, version = struct.unpack('>I7I4', entry .. string.rep('\0', STAMP))
    return { 'running', sub(entry, STAMP + 1), math.floor(fence / 1000), version }
  end
  local record = call('HGET', q.details, 'dead' .. id)
  return record and { 'dead', record, tonumber(call('ZSCORE', q.dead, id)) or 0, 0 }
end

local replies = {}
while more_args() do
  local id = next_arg()
  local found = locate(id)
  if found then
    found[2] = history_bytes > 0 and found[2] or sub(found[2], 1, HEADER + 2 * 255)
    found[5] = history_bytes > 0 and sub(history(q, id), -history_bytes) or ''
  end
  replies[#replies + 1] = found
end
return replies
