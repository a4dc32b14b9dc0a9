ALTER TABLE a2a_tasks ADD parent TEXT NOT NULL DEFAULT '';
ALTER TABLE a2a_tasks ADD lane TEXT NOT NULL DEFAULT 'u';
ALTER TABLE a2a_tasks ADD weight BIGINT NOT NULL DEFAULT 0;
CREATE INDEX "a2a_tasks_waiting" ON "a2a_tasks" ("agent_key", "phase", "lane", "updated", "id") WHERE phase = 0;
CREATE INDEX "a2a_tasks_of_caller" ON "a2a_tasks" ("caller", "agent_key", "id");
CREATE INDEX "a2a_tasks_of_context" ON "a2a_tasks" ("context_id", "agent_key", "id");
