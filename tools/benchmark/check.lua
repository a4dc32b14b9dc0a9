-- For wrk. Numbers each request, and checks each reply against the request that it answers.
-- Arguments: the key of the array that must hold the text, a phrase that must be in the reply,
-- then pairs of a body and its text. In both of a pair, "@" stands for the request's number.

local ffi = require("ffi")
ffi.cdef("int gettimeofday(long *time, void *zone);")
local time = ffi.new("long[2]")

local function microseconds()
  ffi.C.gettimeofday(time, nil)
  return tonumber(time[0]) * 1e6 + tonumber(time[1])
end

local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

local section, phrase, started
local cases, awaited, sent = {}, {}, 0

function init(args)
  section, phrase = '"' .. args[1] .. '":%s*(%b[])', args[2]
  for index = 3, #args, 2 do
    table.insert(cases, { body = args[index], text = args[index + 1] })
  end
  right, wrong, elapsed, sample = 0, 0, 0, ""
  started = microseconds()
end

function request()
  sent = sent + 1
  local case, number = cases[sent % #cases + 1], tostring(sent)
  awaited[number] = '"' .. case.text:gsub("@", number) .. '"'
  return wrk.format("POST", nil, nil, (case.body:gsub("@", number)))
end

local function is_right(status, body)
  local number = body:match('"id":%s*"request%-(%d+)"')
  local text = number and awaited[number]
  if not text then return false end
  awaited[number] = nil
  local array = body:match(section)
  return status == 200 and array and array:find(text, 1, true) and body:find(phrase, 1, true)
end

function response(status, headers, body)
  if is_right(status, body or "") then
    -- Timed to the last reply, or a slow server would be charged for what it still has in hand.
    right, elapsed = right + 1, microseconds() - started
  else
    wrong, sample = wrong + 1, status .. " " .. (body or ""):sub(1, 300):gsub("%s", " ")
  end
end

function done(summary)
  local errors, thread = summary.errors, threads[1]
  local lost = errors.connect + errors.read + errors.write + errors.timeout
  print(string.format("checked: %d %d %d %d %s",
    thread:get("right"), thread:get("wrong"), lost, thread:get("elapsed"), thread:get("sample")))
end
