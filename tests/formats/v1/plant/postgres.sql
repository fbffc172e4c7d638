CREATE SCHEMA wellhead;
CREATE FUNCTION wellhead._time(t bigint) RETURNS timestamp with time zone
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN CASE WHEN (t < '-62135596800000000'::bigint) THEN '-infinity'::timestamp with time zone WHEN (t >= '253402300800000000'::bigint) THEN 'infinity'::timestamp with time zone ELSE ((('1970-01-01 00:00:00'::timestamp without time zone + (((t / 1000000))::double precision * '00:00:01'::interval)) + (((t % (1000000)::bigint))::double precision * '00:00:00.000001'::interval)) AT TIME ZONE 'UTC'::text) END;
CREATE TABLE wellhead._gaps (
    id bigint NOT NULL,
    digest bytea NOT NULL,
    source text NOT NULL,
    device text NOT NULL,
    policy text,
    from_t bigint NOT NULL,
    to_t bigint NOT NULL,
    results bigint,
    reason text NOT NULL
);
ALTER TABLE wellhead._gaps ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME wellhead._gaps_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE wellhead._latest (
    t bigint NOT NULL,
    stored_us bigint NOT NULL,
    rule integer NOT NULL,
    digest bytea NOT NULL,
    source text NOT NULL,
    version text NOT NULL,
    device text COLLATE pg_catalog."C",
    key json NOT NULL,
    fields json NOT NULL,
    exact bytea
)
WITH (fillfactor='50');
CREATE TABLE wellhead._rows (
    serial bigint NOT NULL,
    "time" timestamp with time zone NOT NULL,
    t bigint NOT NULL,
    stored_us bigint NOT NULL,
    "position" bigint NOT NULL,
    ordinal bigint NOT NULL,
    rule integer NOT NULL,
    source text NOT NULL COLLATE pg_catalog."C",
    version text NOT NULL,
    device text COLLATE pg_catalog."C",
    key json NOT NULL,
    fields json NOT NULL,
    exact bytea
)
WITH (autovacuum_analyze_scale_factor='0.01', autovacuum_vacuum_scale_factor='0.05');
CREATE TABLE wellhead._rules (
    id integer NOT NULL,
    policy text NOT NULL,
    name text NOT NULL,
    latest_only boolean NOT NULL,
    keep_ms bigint NOT NULL,
    last bigint DEFAULT 0 NOT NULL,
    expired bigint DEFAULT 0 NOT NULL
);
ALTER TABLE wellhead._rules ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME wellhead._rules_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE wellhead._sources (
    source text NOT NULL,
    serial bigint DEFAULT 0 NOT NULL,
    stored_us bigint DEFAULT 0 NOT NULL,
    rules jsonb DEFAULT '[]'::jsonb NOT NULL
);
CREATE TABLE wellhead.format (
    version integer,
    id text
);
CREATE VIEW wellhead.gaps AS
 SELECT _gaps.device,
    _gaps.policy,
    wellhead._time(_gaps.from_t) AS since,
    wellhead._time(_gaps.to_t) AS until,
    _gaps.results,
    _gaps.reason,
    _gaps.source
   FROM wellhead._gaps;
CREATE VIEW wellhead.latest AS
 SELECT r.policy,
    r.name AS rule,
    wellhead._time(x.t) AS "time",
    x.device,
    (x.key)::jsonb AS key,
    (x.fields)::jsonb AS fields,
    x.version,
    wellhead._time(x.stored_us) AS arrived,
    x.source
   FROM (wellhead._latest x
     JOIN wellhead._rules r ON ((r.id = x.rule)));
CREATE VIEW wellhead.rows AS
 SELECT r.policy,
    r.name AS rule,
    x."time",
    x.device,
    (x.key)::jsonb AS key,
    (x.fields)::jsonb AS fields,
    x.version,
    wellhead._time(x.stored_us) AS arrived,
    x.source
   FROM (wellhead._rows x
     JOIN wellhead._rules r ON ((r.id = x.rule)));
INSERT INTO wellhead._gaps OVERRIDING SYSTEM VALUE VALUES (1, '\xabfbfb55683e13bda16963a173b6fb5c08b0f2ce1354fd35c02f60d6a0f04bd2', '24a5cc586376', 'b', NULL, 1735689601000000, 1735689601000000, NULL, 'missing');
INSERT INTO wellhead._latest VALUES (1735689601000000, 1735689601000000, 2, '\x684dd54e9181b3dfdc5dfcccd5054964', '24a5cc586376', 'dbce2d623b4e450a', 'a', '{"device":"a"}', '{"device":"a","value":25,"active":true}', NULL);
INSERT INTO wellhead._latest VALUES (1735689601000000, 1735689601000000, 2, '\x43c7f9415de64359c7e79be72988b9ad', '24a5cc586376', 'dbce2d623b4e450a', 'b', '{"device":"b"}', '{"device":"b","value":26,"active":true}', NULL);
INSERT INTO wellhead._latest VALUES (1735689601000000, 1735689601000000, 5, '\x43c7f9415de64359c7e79be72988b9ad', '24a5cc586376', 'dbce2d623b4e450a', 'b', '{"device":"b"}', '{"device":"b","value":27}', NULL);
INSERT INTO wellhead._latest VALUES (1735689601000000, 1735689601000000, 3, '\x43c7f9415de64359c7e79be72988b9ad', '24a5cc586376', '816f49f64add7c3f', 'b', '{"device":"b"}', '{"device":"b","v":81}', NULL);
INSERT INTO wellhead._latest VALUES (1735689601100000, 1735689601100000, 4, '\x684dd54e9181b3dfdc5dfcccd5054964', '24a5cc586376', 'dbce2d623b4e450a', 'a', '{"device":"a"}', '{"device":"a","v":200,"line":"north","limit":20}', NULL);
INSERT INTO wellhead._latest VALUES (1735689601200000, 1735689601200000, 5, '\x684dd54e9181b3dfdc5dfcccd5054964', '24a5cc586376', 'dbce2d623b4e450a', 'a', '{"device":"a"}', '{"device":"a","value":28}', NULL);
INSERT INTO wellhead._latest VALUES (1735689601200000, 1735689601200000, 3, '\x684dd54e9181b3dfdc5dfcccd5054964', '24a5cc586376', '816f49f64add7c3f', 'a', '{"device":"a"}', '{"device":"a","v":84}', NULL);
INSERT INTO wellhead._latest VALUES (1735689601200000, 1735689601200000, 1, '\x684dd54e9181b3dfdc5dfcccd5054964', '24a5cc586376', '68a95174d3f722ac', 'a', '{"device":"a"}', '{"device":"a","value":28}', NULL);
INSERT INTO wellhead._latest VALUES (1735689603200000, 1735689603200000, 4, '\x43c7f9415de64359c7e79be72988b9ad', '24a5cc586376', 'dbce2d623b4e450a', 'b', '{"device":"b"}', '{"device":"b","v":4,"line":"s\u00fcd","limit":21}', NULL);
INSERT INTO wellhead._rows VALUES (1, '2025-01-01 00:00:01+00', 1735689601000000, 1735689601000000, 1735689601000000, 1, 5, '24a5cc586376', 'dbce2d623b4e450a', 'a', '{"device":"a"}', '{"device":"a","value":1}', NULL);
INSERT INTO wellhead._rows VALUES (2, '2025-01-01 00:00:01+00', 1735689601000000, 1735689601000000, 1735689601000000, 2, 5, '24a5cc586376', 'dbce2d623b4e450a', 'a', '{"device":"a"}', '{"device":"a","value":25}', NULL);
INSERT INTO wellhead._rows VALUES (3, '2025-01-01 00:00:01+00', 1735689601000000, 1735689601000000, 1735689601000000, 3, 2, '24a5cc586376', 'dbce2d623b4e450a', 'a', '{"device":"a"}', '{"device":"a","value":1,"active":false}', NULL);
INSERT INTO wellhead._rows VALUES (4, '2025-01-01 00:00:01+00', 1735689601000000, 1735689601000000, 1735689601000000, 4, 2, '24a5cc586376', 'dbce2d623b4e450a', 'a', '{"device":"a"}', '{"device":"a","value":25,"active":true}', NULL);
INSERT INTO wellhead._rows VALUES (5, '2025-01-01 00:00:01+00', 1735689601000000, 1735689601000000, 1735689601000000, 5, 3, '24a5cc586376', '816f49f64add7c3f', 'a', '{"device":"a"}', '{"device":"a","v":3}', NULL);
INSERT INTO wellhead._rows VALUES (6, '2025-01-01 00:00:01+00', 1735689601000000, 1735689601000000, 1735689601000000, 6, 3, '24a5cc586376', '816f49f64add7c3f', 'a', '{"device":"a"}', '{"device":"a","v":75}', NULL);
INSERT INTO wellhead._rows VALUES (7, '2025-01-01 00:00:01+00', 1735689601000000, 1735689601000000, 1735689601000000, 7, 5, '24a5cc586376', 'dbce2d623b4e450a', 'b', '{"device":"b"}', '{"device":"b","value":2}', NULL);
INSERT INTO wellhead._rows VALUES (8, '2025-01-01 00:00:01+00', 1735689601000000, 1735689601000000, 1735689601000000, 8, 5, '24a5cc586376', 'dbce2d623b4e450a', 'b', '{"device":"b"}', '{"device":"b","value":26}', NULL);
INSERT INTO wellhead._rows VALUES (9, '2025-01-01 00:00:01+00', 1735689601000000, 1735689601000000, 1735689601000000, 9, 2, '24a5cc586376', 'dbce2d623b4e450a', 'b', '{"device":"b"}', '{"device":"b","value":2,"active":false}', NULL);
INSERT INTO wellhead._rows VALUES (10, '2025-01-01 00:00:01+00', 1735689601000000, 1735689601000000, 1735689601000000, 10, 2, '24a5cc586376', 'dbce2d623b4e450a', 'b', '{"device":"b"}', '{"device":"b","value":26,"active":true}', NULL);
INSERT INTO wellhead._rows VALUES (11, '2025-01-01 00:00:01+00', 1735689601000000, 1735689601000000, 1735689601000000, 11, 3, '24a5cc586376', '816f49f64add7c3f', 'b', '{"device":"b"}', '{"device":"b","v":6}', NULL);
INSERT INTO wellhead._rows VALUES (12, '2025-01-01 00:00:01+00', 1735689601000000, 1735689601000000, 1735689601000000, 12, 3, '24a5cc586376', '816f49f64add7c3f', 'b', '{"device":"b"}', '{"device":"b","v":78}', NULL);
INSERT INTO wellhead._rows VALUES (13, '2025-01-01 00:00:01+00', 1735689601000000, 1735689601000000, 1735689601000000, 13, 5, '24a5cc586376', 'dbce2d623b4e450a', 'b', '{"device":"b"}', '{"device":"b","value":27}', NULL);
INSERT INTO wellhead._rows VALUES (14, '2025-01-01 00:00:01+00', 1735689601000000, 1735689601000000, 1735689601000000, 14, 3, '24a5cc586376', '816f49f64add7c3f', 'b', '{"device":"b"}', '{"device":"b","v":81}', NULL);
INSERT INTO wellhead._rows VALUES (15, '2025-01-01 00:00:01+00', 1735689601000000, 1735689601000000, 1735689601000000, 15, 4, '24a5cc586376', 'dbce2d623b4e450a', 'a', '{"device":"a"}', '{"device":"a","v":1,"line":"north","limit":20}', NULL);
INSERT INTO wellhead._rows VALUES (16, '2025-01-01 00:00:01+00', 1735689601000000, 1735689601000000, 1735689601000000, 16, 4, '24a5cc586376', 'dbce2d623b4e450a', 'b', '{"device":"b"}', '{"device":"b","v":100,"line":"s\u00fcd","limit":20}', NULL);
INSERT INTO wellhead._rows VALUES (17, '2025-01-01 00:00:01.1+00', 1735689601100000, 1735689601100000, 1735689601100000, 17, 4, '24a5cc586376', 'dbce2d623b4e450a', 'a', '{"device":"a"}', '{"device":"a","v":200,"line":"north","limit":20}', NULL);
INSERT INTO wellhead._rows VALUES (18, '2025-01-01 00:00:01.2+00', 1735689601200000, 1735689601200000, 1735689601200000, 18, 5, '24a5cc586376', 'dbce2d623b4e450a', 'a', '{"device":"a"}', '{"device":"a","value":28}', NULL);
INSERT INTO wellhead._rows VALUES (19, '2025-01-01 00:00:01.2+00', 1735689601200000, 1735689601200000, 1735689601200000, 19, 3, '24a5cc586376', '816f49f64add7c3f', 'a', '{"device":"a"}', '{"device":"a","v":84}', NULL);
INSERT INTO wellhead._rows VALUES (20, '2025-01-01 00:00:01.2+00', 1735689601200000, 1735689601200000, 1735689601200000, 20, 1, '24a5cc586376', '68a95174d3f722ac', 'a', '{"device":"a"}', '{"device":"a","value":28}', NULL);
INSERT INTO wellhead._rows VALUES (21, '2025-01-01 00:00:03.2+00', 1735689603200000, 1735689603200000, 1735689603200000, 21, 4, '24a5cc586376', 'dbce2d623b4e450a', 'b', '{"device":"b"}', '{"device":"b","v":4,"line":"s\u00fcd","limit":21}', NULL);
INSERT INTO wellhead._rules OVERRIDING SYSTEM VALUE VALUES (1, 'removed', 'old', false, 2592000000, 20, 0);
INSERT INTO wellhead._rules OVERRIDING SYSTEM VALUE VALUES (2, 'plant', 'high', false, 2592000000, 10, 0);
INSERT INTO wellhead._rules OVERRIDING SYSTEM VALUE VALUES (3, 'tried', 'scaled', false, 2592000000, 19, 0);
INSERT INTO wellhead._rules OVERRIDING SYSTEM VALUE VALUES (4, 'plant', 'named', false, 31536000000, 21, 0);
INSERT INTO wellhead._rules OVERRIDING SYSTEM VALUE VALUES (5, 'plant', 'raw', false, 2592000000, 18, 0);
INSERT INTO wellhead._sources VALUES ('24a5cc586376', 21, 1735689603200000, '[["plant", "raw", false, 2592000000, ""], ["plant", "high", false, 2592000000, ""], ["tried", "scaled", false, 2592000000, ""], ["plant", "named", false, 31536000000, ""], ["removed", "old", false, 2592000000, ""]]');
INSERT INTO wellhead.format VALUES (1, 'cbee1c68-37be-426f-b146-b97921d1bb50');
SELECT pg_catalog.setval('wellhead._gaps_id_seq', 1, true);
SELECT pg_catalog.setval('wellhead._rules_id_seq', 5, true);
ALTER TABLE ONLY wellhead._gaps
    ADD CONSTRAINT _gaps_digest_key UNIQUE (digest);
ALTER TABLE ONLY wellhead._gaps
    ADD CONSTRAINT _gaps_pkey PRIMARY KEY (id);
ALTER TABLE ONLY wellhead._latest
    ADD CONSTRAINT _latest_pkey PRIMARY KEY (rule, digest);
ALTER TABLE ONLY wellhead._rows
    ADD CONSTRAINT _rows_pkey PRIMARY KEY (rule, serial);
ALTER TABLE ONLY wellhead._rows
    ADD CONSTRAINT _rows_rule_source_position_ordinal_key UNIQUE (rule, source, "position", ordinal);
ALTER TABLE ONLY wellhead._rules
    ADD CONSTRAINT _rules_pkey PRIMARY KEY (id);
ALTER TABLE ONLY wellhead._rules
    ADD CONSTRAINT _rules_policy_name_key UNIQUE (policy, name);
ALTER TABLE ONLY wellhead._sources
    ADD CONSTRAINT _sources_pkey PRIMARY KEY (source);
CREATE INDEX _latest_rule_device_idx ON wellhead._latest USING btree (rule, device);
CREATE INDEX _rows_rule_device_time_idx ON wellhead._rows USING btree (rule, device, "time") WHERE (device IS NOT NULL);
CREATE INDEX _rows_rule_time_t_serial_idx ON wellhead._rows USING btree (rule, "time", t, serial);
