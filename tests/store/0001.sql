-- A SQLite store as schema 0001 left it. Never regenerate it: every later version must open it.
BEGIN TRANSACTION;
CREATE TABLE dagwright_authorizations (
	digest TEXT NOT NULL, 
	credential TEXT NOT NULL, 
	redirect_uri TEXT NOT NULL, 
	until DOUBLE NOT NULL, 
	CONSTRAINT pk_dagwright_authorizations PRIMARY KEY (digest)
);
CREATE TABLE dagwright_blobs (
	ref TEXT NOT NULL, 
	used_at DOUBLE NOT NULL, 
	data BLOB NOT NULL, 
	CONSTRAINT pk_dagwright_blobs PRIMARY KEY (ref)
);
INSERT INTO "dagwright_blobs" VALUES('8abd26c16075f2b32c575bcbebb7dff0e33ef97a893e32e6128651a977305d8f',1.79891134401650476448e+09,X'23204E6F74650A0A6564697465640A');
CREATE TABLE dagwright_cache (
	"key" TEXT NOT NULL, 
	stored_at DOUBLE NOT NULL, 
	output TEXT NOT NULL, 
	CONSTRAINT pk_dagwright_cache PRIMARY KEY ("key")
);
CREATE TABLE dagwright_credentials (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	app TEXT, 
	origins TEXT NOT NULL, 
	revision DOUBLE NOT NULL, 
	seen_at DOUBLE NOT NULL, 
	CONSTRAINT pk_dagwright_credentials PRIMARY KEY (id)
);
CREATE TABLE dagwright_definitions (
	digest TEXT NOT NULL, 
	name TEXT NOT NULL, 
	body TEXT NOT NULL, 
	CONSTRAINT pk_dagwright_definitions PRIMARY KEY (digest)
);
INSERT INTO "dagwright_definitions" VALUES('69bf6153b1d041a6a70868a5e7ff749d9c1a1ef91a49a9684c2f893975e3698b','first-schema-notes','{"name":"first-schema-notes","inputs":{"text":{"type":"string","default":"hello"}},"triggers":[{"type":"webhook"}],"nodes":{"review":{"type":"approval","with":{"title":"Keep it?","draft":"{{ input.text }}"}},"keep":{"type":"state.set","with":{"key":"last","value":"{{ review.draft }}"}},"page":{"type":"report","with":{"title":"Note","markdown":"{{ review.draft }}","format":"markdown"}}},"outputs":{"kept":"{{ keep.value }}"}}');
CREATE TABLE dagwright_files (
	run TEXT NOT NULL, 
	path TEXT NOT NULL, 
	ref TEXT NOT NULL, 
	file TEXT NOT NULL, 
	CONSTRAINT pk_dagwright_files PRIMARY KEY (run, path, ref), 
	CONSTRAINT fk_dagwright_files_run FOREIGN KEY(run) REFERENCES dagwright_runs (id) ON DELETE CASCADE
);
INSERT INTO "dagwright_files" VALUES('831395d8-93db-42cb-933b-e296421a7cc0','page','8abd26c16075f2b32c575bcbebb7dff0e33ef97a893e32e6128651a977305d8f','{"name":"note.md","media_type":"text/markdown","size":15,"ref":"8abd26c16075f2b32c575bcbebb7dff0e33ef97a893e32e6128651a977305d8f"}');
CREATE TABLE dagwright_memos (
	run TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	value TEXT, 
	CONSTRAINT pk_dagwright_memos PRIMARY KEY (run, "key"), 
	CONSTRAINT fk_dagwright_memos_run FOREIGN KEY(run) REFERENCES dagwright_runs (id) ON DELETE CASCADE
);
INSERT INTO "dagwright_memos" VALUES('831395d8-93db-42cb-933b-e296421a7cc0','form','{"key":"de3070e4a2fc464c8cc0c1f5829b34be","questions":["be6c5d3f98f3f97e"]}');
INSERT INTO "dagwright_memos" VALUES('276557bc-cb78-47d9-bd4e-948f8e75e240','form','{"key":"5a4fa12593a44e0c9a2ce909212fce6c","questions":["c6d3d1ccdc7bc74c"]}');
CREATE TABLE dagwright_nodes (
	run TEXT NOT NULL, 
	path TEXT NOT NULL, 
	type TEXT NOT NULL, 
	status TEXT NOT NULL, 
	top BOOLEAN NOT NULL, 
	handled BOOLEAN NOT NULL, 
	stand_in BOOLEAN NOT NULL, 
	started_at DOUBLE NOT NULL, 
	ended_at DOUBLE, 
	error TEXT, 
	inputs TEXT, 
	output TEXT, 
	CONSTRAINT pk_dagwright_nodes PRIMARY KEY (run, path), 
	CONSTRAINT fk_dagwright_nodes_run FOREIGN KEY(run) REFERENCES dagwright_runs (id) ON DELETE CASCADE
);
INSERT INTO "dagwright_nodes" VALUES('831395d8-93db-42cb-933b-e296421a7cc0','review','approval','completed',1,0,0,1.79891134328981113429e+09,1.79891134330525445943e+09,NULL,'{"title":"Keep it?","draft":"hello"}','{"approved":true,"timed_out":false,"draft":"edited","data":null,"note":null,"by":"ops"}');
INSERT INTO "dagwright_nodes" VALUES('831395d8-93db-42cb-933b-e296421a7cc0','keep','state.set','completed',1,0,0,1.79891134334579062457e+09,1.79891134353446388244e+09,NULL,'{"key":"last","value":"edited"}','{"value":"edited"}');
INSERT INTO "dagwright_nodes" VALUES('831395d8-93db-42cb-933b-e296421a7cc0','page','report','completed',1,0,0,1.79891134338303089142e+09,1.79891134402366328244e+09,NULL,'{"title":"Note","markdown":"edited","format":"markdown"}','{"file":{"name":"note.md","media_type":"text/markdown","size":15,"ref":"8abd26c16075f2b32c575bcbebb7dff0e33ef97a893e32e6128651a977305d8f"}}');
INSERT INTO "dagwright_nodes" VALUES('276557bc-cb78-47d9-bd4e-948f8e75e240','review','approval','waiting',1,0,0,1.79891134515500235565e+09,NULL,NULL,'{"title":"Keep it?","draft":"second"}',NULL);
CREATE TABLE dagwright_renewals (
	credential TEXT NOT NULL, 
	holder TEXT NOT NULL, 
	until DOUBLE NOT NULL, 
	CONSTRAINT pk_dagwright_renewals PRIMARY KEY (credential)
);
CREATE TABLE dagwright_runners (
	id TEXT NOT NULL, 
	seen_at DOUBLE NOT NULL, 
	CONSTRAINT pk_dagwright_runners PRIMARY KEY (id)
);
CREATE TABLE dagwright_runs (
	id TEXT NOT NULL, 
	submission TEXT NOT NULL, 
	workflow TEXT NOT NULL, 
	status TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	started_at DOUBLE, 
	ended_at DOUBLE, 
	lease TEXT, 
	lease_owner TEXT, 
	lease_until DOUBLE, 
	crashes INTEGER NOT NULL, 
	signals INTEGER NOT NULL, 
	cancelling BOOLEAN NOT NULL, 
	slot TEXT, 
	held BOOLEAN NOT NULL, 
	wake_at DOUBLE, 
	sync_at DOUBLE, 
	error TEXT, 
	outputs TEXT, 
	CONSTRAINT pk_dagwright_runs PRIMARY KEY (id), 
	CONSTRAINT fk_dagwright_runs_submission FOREIGN KEY(submission) REFERENCES dagwright_submissions (id), 
	CONSTRAINT uq_dagwright_runs_submission UNIQUE (submission)
);
INSERT INTO "dagwright_runs" VALUES('831395d8-93db-42cb-933b-e296421a7cc0','dagwright:d6d6bc9c-3cd6-4356-9cf6-d990af9befb8','first-schema-notes','completed',1.7989113364767148495e+09,1.79891133727593564989e+09,1.7989113440551974774e+09,NULL,NULL,NULL,0,1,0,NULL,0,NULL,1.79891136405519747737e+09,NULL,'{"kept":"edited"}');
INSERT INTO "dagwright_runs" VALUES('276557bc-cb78-47d9-bd4e-948f8e75e240','dagwright:cba00e2b-0115-475c-ad52-7422dc034230','first-schema-notes','waiting',1.7989113443261277675e+09,1.79891134449077272415e+09,NULL,NULL,NULL,NULL,0,0,0,NULL,0,NULL,NULL,NULL,NULL);
CREATE TABLE dagwright_schema (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT dagwright_schema_pkc PRIMARY KEY (version_num)
);
INSERT INTO "dagwright_schema" VALUES('0001');
CREATE TABLE dagwright_seen (
	"trigger" TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	CONSTRAINT pk_dagwright_seen PRIMARY KEY ("trigger", "key"), 
	CONSTRAINT fk_dagwright_seen_trigger FOREIGN KEY("trigger") REFERENCES dagwright_triggers (id) ON DELETE CASCADE
);
CREATE TABLE dagwright_spending (
	run TEXT NOT NULL, 
	id TEXT NOT NULL, 
	path TEXT NOT NULL, 
	model TEXT NOT NULL, 
	charged_usd DOUBLE NOT NULL, 
	input_tokens BIGINT, 
	output_tokens BIGINT, 
	cost_usd DOUBLE, 
	at DOUBLE NOT NULL, 
	CONSTRAINT pk_dagwright_spending PRIMARY KEY (run, id), 
	CONSTRAINT fk_dagwright_spending_run FOREIGN KEY(run) REFERENCES dagwright_runs (id) ON DELETE CASCADE
);
CREATE TABLE dagwright_state (
	scope TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	value TEXT, 
	CONSTRAINT pk_dagwright_state PRIMARY KEY (scope, "key")
);
INSERT INTO "dagwright_state" VALUES('first-schema-notes','"last"','"edited"');
CREATE TABLE dagwright_submissions (
	id TEXT NOT NULL, 
	workflow TEXT NOT NULL, 
	version INTEGER, 
	digest TEXT NOT NULL, 
	inputs TEXT NOT NULL, 
	"trigger" TEXT NOT NULL, 
	subworkflows TEXT NOT NULL, 
	workspace TEXT, 
	dry_run BOOLEAN NOT NULL, 
	reuse TEXT, 
	refusal TEXT, 
	concurrency_key TEXT, 
	concurrency_max INTEGER, 
	created_at DOUBLE NOT NULL, 
	scheduled_at DOUBLE, 
	dispatch_at DOUBLE, 
	CONSTRAINT pk_dagwright_submissions PRIMARY KEY (id), 
	CONSTRAINT fk_dagwright_submissions_digest FOREIGN KEY(digest) REFERENCES dagwright_definitions (digest)
);
INSERT INTO "dagwright_submissions" VALUES('dagwright:d6d6bc9c-3cd6-4356-9cf6-d990af9befb8','first-schema-notes',1,'69bf6153b1d041a6a70868a5e7ff749d9c1a1ef91a49a9684c2f893975e3698b','{"text":"hello"}','{}','{"first-schema-notes":"69bf6153b1d041a6a70868a5e7ff749d9c1a1ef91a49a9684c2f893975e3698b"}','/srv/notes',0,NULL,NULL,NULL,NULL,1.7989113364767148495e+09,NULL,NULL);
INSERT INTO "dagwright_submissions" VALUES('dagwright:cba00e2b-0115-475c-ad52-7422dc034230','first-schema-notes',1,'69bf6153b1d041a6a70868a5e7ff749d9c1a1ef91a49a9684c2f893975e3698b','{"text":"second"}','{}','{"first-schema-notes":"69bf6153b1d041a6a70868a5e7ff749d9c1a1ef91a49a9684c2f893975e3698b"}','/srv/notes',0,NULL,NULL,NULL,NULL,1.7989113443261277675e+09,NULL,NULL);
CREATE TABLE dagwright_tallies (
	day INTEGER NOT NULL, 
	part TEXT NOT NULL, 
	completed INTEGER NOT NULL, 
	failed INTEGER NOT NULL, 
	cancelled INTEGER NOT NULL, 
	model_calls INTEGER NOT NULL, 
	unpriced_calls INTEGER NOT NULL, 
	cost_usd DOUBLE NOT NULL, 
	CONSTRAINT pk_dagwright_tallies PRIMARY KEY (day, part)
);
INSERT INTO "dagwright_tallies" VALUES(20820,'0cf0f4fc90514326935df239551a236b',1,0,0,0,0,0.0);
CREATE TABLE dagwright_triggers (
	id TEXT NOT NULL, 
	workflow TEXT NOT NULL, 
	position INTEGER NOT NULL, 
	definition TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	digest TEXT NOT NULL, 
	workspace TEXT, 
	state TEXT NOT NULL, 
	revision INTEGER NOT NULL, 
	token TEXT NOT NULL, 
	since DOUBLE NOT NULL, 
	place TEXT, 
	subscription TEXT, 
	due_at DOUBLE, 
	lease TEXT, 
	lease_until DOUBLE, 
	checked_at DOUBLE, 
	fired_at DOUBLE, 
	error TEXT, 
	CONSTRAINT pk_dagwright_triggers PRIMARY KEY (id), 
	CONSTRAINT uq_dagwright_triggers_token UNIQUE (token)
);
INSERT INTO "dagwright_triggers" VALUES('99656086a4da56ae','first-schema-notes',0,'{"type":"webhook"}',1,'69bf6153b1d041a6a70868a5e7ff749d9c1a1ef91a49a9684c2f893975e3698b','/srv/notes','active',1,'tQ-BJD9U0liiAoa478kw85wio9RAjDGy-mJjaz1qM3c',1.79891133548530912393e+09,NULL,NULL,1.79891133548530912393e+09,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE dagwright_versions (
	name TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	digest TEXT NOT NULL, 
	text TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	CONSTRAINT pk_dagwright_versions PRIMARY KEY (name, number), 
	CONSTRAINT fk_dagwright_versions_digest FOREIGN KEY(digest) REFERENCES dagwright_definitions (digest)
);
INSERT INTO "dagwright_versions" VALUES('first-schema-notes',1,'69bf6153b1d041a6a70868a5e7ff749d9c1a1ef91a49a9684c2f893975e3698b','"name: first-schema-notes\ninputs: {text: {type: string, default: hello}}\ntriggers: [{type: webhook}]\nnodes:\n  review: {type: approval, with: {title: Keep it?, draft: \"{{ input.text }}\"}}\n  keep: {type: state.set, with: {key: last, value: \"{{ review.draft }}\"}}\n  page: {type: report, with: {title: Note, markdown: \"{{ review.draft }}\", format: markdown}}\noutputs: {kept: \"{{ keep.value }}\"}\n"',1.79891133547962331776e+09);
CREATE TABLE dagwright_waits (
	id TEXT NOT NULL, 
	run TEXT NOT NULL, 
	path TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	status TEXT NOT NULL, 
	title TEXT NOT NULL, 
	draft TEXT, 
	schema TEXT, 
	created_at DOUBLE NOT NULL, 
	due_at DOUBLE, 
	decision TEXT, 
	decided_by TEXT, 
	decided_at DOUBLE, 
	CONSTRAINT pk_dagwright_waits PRIMARY KEY (id), 
	CONSTRAINT fk_dagwright_waits_run FOREIGN KEY(run) REFERENCES dagwright_runs (id) ON DELETE CASCADE
);
INSERT INTO "dagwright_waits" VALUES('be6c5d3f98f3f97e','831395d8-93db-42cb-933b-e296421a7cc0','review','approval','decided','"Keep it?"','"hello"',NULL,1.7989113401271545887e+09,NULL,'{"choice":"approve","draft":"edited"}','ops',1.79891134245490407947e+09);
INSERT INTO "dagwright_waits" VALUES('c6d3d1ccdc7bc74c','276557bc-cb78-47d9-bd4e-948f8e75e240','review','approval','pending','"Keep it?"','"second"',NULL,1.79891134517596697805e+09,NULL,NULL,NULL,NULL);
CREATE TABLE dagwright_workflows (
	name TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	paused BOOLEAN NOT NULL, 
	pool TEXT, 
	workspace TEXT, 
	CONSTRAINT pk_dagwright_workflows PRIMARY KEY (name)
);
INSERT INTO "dagwright_workflows" VALUES('first-schema-notes',1,0,NULL,'/srv/notes');
CREATE TABLE dagwright_writes (
	run TEXT NOT NULL, 
	path TEXT NOT NULL, 
	state TEXT NOT NULL, 
	attempt INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	type TEXT NOT NULL, 
	inputs TEXT, 
	sent_at DOUBLE NOT NULL, 
	landed_late TEXT, 
	CONSTRAINT pk_dagwright_writes PRIMARY KEY (run, path), 
	CONSTRAINT fk_dagwright_writes_run FOREIGN KEY(run) REFERENCES dagwright_runs (id) ON DELETE CASCADE
);
INSERT INTO "dagwright_writes" VALUES('831395d8-93db-42cb-933b-e296421a7cc0','keep','done',1,'831395d8-93db-42cb-933b-e296421a7cc0-7602404c0c498823','state.set','{"key":"last","value":"edited"}',1.7989113435344178676e+09,NULL);
CREATE INDEX ix_dagwright_definitions_name ON dagwright_definitions (name);
CREATE INDEX ix_dagwright_triggers_due_at ON dagwright_triggers (due_at);
CREATE INDEX ix_dagwright_triggers_workflow ON dagwright_triggers (workflow);
CREATE INDEX ix_dagwright_seen_trigger_at ON dagwright_seen ("trigger", at);
CREATE INDEX ix_dagwright_submissions_dispatch_at ON dagwright_submissions (dispatch_at);
CREATE INDEX ix_dagwright_runs_created_at ON dagwright_runs (created_at);
CREATE INDEX ix_dagwright_runs_ended_at ON dagwright_runs (ended_at);
CREATE INDEX ix_dagwright_runs_lease_until ON dagwright_runs (lease_until);
CREATE INDEX ix_dagwright_runs_slot ON dagwright_runs (slot);
CREATE INDEX ix_dagwright_runs_status_created_at ON dagwright_runs (status, created_at);
CREATE INDEX ix_dagwright_runs_sync_at ON dagwright_runs (sync_at);
CREATE INDEX ix_dagwright_runs_wake_at ON dagwright_runs (wake_at);
CREATE INDEX ix_dagwright_runs_workflow_created_at ON dagwright_runs (workflow, created_at);
CREATE INDEX ix_dagwright_runs_workflow_status_created_at ON dagwright_runs (workflow, status, created_at);
CREATE INDEX ix_dagwright_files_ref ON dagwright_files (ref);
CREATE INDEX ix_dagwright_nodes_run ON dagwright_nodes (run) WHERE top = 1;
CREATE INDEX ix_dagwright_spending_at ON dagwright_spending (at);
CREATE INDEX ix_dagwright_waits_run ON dagwright_waits (run);
CREATE INDEX ix_dagwright_waits_status_created_at ON dagwright_waits (status, created_at);
COMMIT;
