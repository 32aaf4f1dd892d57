-- Looks up jobs that are waiting, running, dead or blocked. It writes nothing.
--
-- KEYS   the queue
-- ARGV   how many of each history's last bytes to give, then ids. With none, records come without
--        their bodies too
-- Reply  for each, nil or {state, record, time, version, history}

local history_bytes = tonumber(next_arg())

local function describe(job)
  job.body = history_bytes > 0 and job.body or ''
  local reports = history_bytes > 0 and sub(history_of(q, job.id), -history_bytes) or ''
  return { job.state, encode(job), job.time, job.version or 0, reports }
end

local replies = {}
while more_args() do
  local job = locate(next_arg())
  replies[#replies + 1] = job and describe(job) or false
end
return replies
