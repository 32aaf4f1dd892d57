-- Comes before the scripts that an operator uses on single jobs.

local q = queue(1)

-- Returns a waiting, running, dead or blocked job with its `state`, `time` and `version`. The time
-- is when a waiting job is due, when a running one was claimed, or when any other failed.
local function locate(id)
  local job = find_waiting(q, id)
  if job then
    job.state, job.time = 'waiting', due_of(job.position)
    return job
  end
  local entry = call('HGET', q.running, id)
  if entry and is_record(entry, STAMP) then
    local fence, version = struct.unpack('>I7I4', entry)
    job = decode(entry, STAMP)
    job.state, job.time, job.version, job.entry = 'running', math.floor(fence / 1000), version, entry
    return job
  end
  local record = call('HGET', q.details, 'dead' .. id)
  if record then
    job = is_record(record, 0) and decode(record, 0) or new_job(q, id, '', '', '\255')
    set_flag(job, DETAILED)
    job.state = dead_or_blocked(job)
    -- A runner of layout 1 files a blocked job among the dead.
    job.time = tonumber(call('ZSCORE', q.dead, id) or call('ZSCORE', q.blocked, id)) or 0
    return job
  end
end

