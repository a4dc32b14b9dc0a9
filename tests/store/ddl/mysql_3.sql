ALTER TABLE a2a_tasks ADD parent VARCHAR(40) CHARACTER SET ascii COLLATE ascii_bin NOT NULL DEFAULT '';
ALTER TABLE a2a_tasks ADD lane VARCHAR(40) CHARACTER SET ascii COLLATE ascii_bin NOT NULL DEFAULT 'u';
ALTER TABLE a2a_tasks ADD weight BIGINT NOT NULL DEFAULT 0;
CREATE INDEX `a2a_tasks_waiting` ON `a2a_tasks` (`agent_key`, `phase`, `lane`, `updated`, `id`);
CREATE INDEX `a2a_tasks_of_caller` ON `a2a_tasks` (`caller`(255), `agent_key`, `id`);
CREATE INDEX `a2a_tasks_of_context` ON `a2a_tasks` (`context_id`(255), `agent_key`, `id`);
