-- Who owns a running job. An entry of `running` is a stamp (the claim's fence and the handler's
-- version) and the job's record. A lease's field in `holders` is its fence and its jobs' ids.

-- A damaged record cannot say which lane it holds, so every lane whose holder's id is found in its
-- bytes is advanced. That includes those between two holders.
local function advance_lanes_of_damaged(q, bytes)
  local scan = '0'
  for _ = 1, 20 do
    local found = call('HSCAN', q.holders, scan, 'MATCH', 'lane*', 'COUNT', 500)
    for i = 1, #found[2], 2 do
      if find(bytes, found[2][i + 1], 1, true) then
        advance_lane(q, sub(found[2][i], #'lane' + 1))
      end
    end
    scan = found[1]
    if scan == '0' then
      return
    end
  end
end

-- Makes a dead letter of bytes that are no record. They become its body, after a byte that no
-- valid body starts with.
local function quarantine(q, bytes, id)
  id = id or new_id(now, sequence(q, 1) + 1, NORMAL_RANK, sub(redis.sha1hex(bytes), 1, 6))
  local report = host_report(0, 0, 'the stored record is damaged')
  finish(q, new_job(q, id, '', '', '\255' .. bytes), { state = 'dead', report = report })
  advance_lanes_of_damaged(q, bytes .. id)
end

-- Whether the running job's entry carries this fence. A damaged entry is quarantined.
local function is_owned(q, id, entry, fence)
  if entry and not is_record(entry, STAMP) then
    call('HDEL', q.running, id)
    quarantine(q, entry, id)
    return false
  end
  return entry and sub(entry, 1, #fence) == fence
end

local function update_running(q, entry, job)
  call('HSET', q.running, job.id, sub(entry, 1, STAMP) .. encode(job))
end

-- Returns the entries of the jobs that a lease still owns, and its fence if the lease exists.
local function leased_entries(q, token)
  local lease, entries = call('HGET', q.holders, 'batch' .. token), {}
  local fence = lease and sub(lease, 1, FENCE)
  for at = FENCE + 1, #(lease or ''), ID do
    local id = sub(lease, at, at + ID - 1)
    local entry = call('HGET', q.running, id)
    if is_owned(q, id, entry, fence) then
      entries[#entries + 1] = entry
    end
  end
  return entries, fence
end

local function delete_lease(q, token)
  call('ZREM', q.leases, token)
  call('HDEL', q.holders, 'batch' .. token)
end

