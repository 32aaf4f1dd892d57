-- Runs one of a handler's reads.
--
-- ARGV   a command
-- Reply  {'read', its reply}

local command = next_command()

return guarded(function()
  return { 'read', read(command) }
end)
