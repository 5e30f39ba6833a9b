PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE cases (
    job INTEGER NOT NULL, spec INTEGER NOT NULL, launches INTEGER NOT NULL, verdict TEXT NOT NULL,
    detail TEXT NOT NULL, PRIMARY KEY (job, spec)) WITHOUT ROWID;
INSERT INTO "cases" VALUES(0,-8151044118284674337,0,'unsupported','requires k >= 2');
INSERT INTO "cases" VALUES(0,-1266124726516923343,1,'passed','');
INSERT INTO "cases" VALUES(0,-607612860303806822,2,'passed','');
INSERT INTO "cases" VALUES(0,2727511512064681470,0,'unsupported','requires k >= 2');
INSERT INTO "cases" VALUES(0,3070027428226619892,1,'passed','');
INSERT INTO "cases" VALUES(0,4160797077675910015,0,'unsupported','requires k >= 2');
INSERT INTO "cases" VALUES(1,-8151044118284674337,0,'unsupported','requires k >= 2');
INSERT INTO "cases" VALUES(1,-1266124726516923343,1,'wrong','out[0, 0] is outside its bound');
INSERT INTO "cases" VALUES(1,-607612860303806822,2,'wrong','out[0, 0] is outside its bound');
INSERT INTO "cases" VALUES(1,2727511512064681470,0,'unsupported','requires k >= 2');
INSERT INTO "cases" VALUES(1,3070027428226619892,1,'wrong','out[0, 0] is outside its bound');
INSERT INTO "cases" VALUES(1,4160797077675910015,0,'unsupported','requires k >= 2');
INSERT INTO "cases" VALUES(2,-8151044118284674337,0,'unsupported','requires k >= 2');
INSERT INTO "cases" VALUES(2,-1266124726516923343,1,'unwritten','out[0, 0] holds what it held before the launch');
INSERT INTO "cases" VALUES(2,-607612860303806822,2,'unwritten','out[0, 0] holds what it held before the launch');
INSERT INTO "cases" VALUES(2,2727511512064681470,0,'unsupported','requires k >= 2');
INSERT INTO "cases" VALUES(2,3070027428226619892,1,'unwritten','out[0, 0] holds what it held before the launch');
INSERT INTO "cases" VALUES(2,4160797077675910015,0,'unsupported','requires k >= 2');
CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "facts" VALUES('arguments','{"version": false, "command": "sweep", "suite": ["/stored/suite.yaml"], "known": "/stored/known.yaml"}');
INSERT INTO "facts" VALUES('planned','"2026-12-25T16:50:47+0000"');
INSERT INTO "facts" VALUES('muster','"0.1.0"');
INSERT INTO "facts" VALUES('definition','{"level": "default", "seed": 0, "checker": "device", "work limit": 1073741824, "checker version": "3d5ddc7fd17c8cee", "problems or suites": "8e061d40e66177d0"}');
INSERT INTO "facts" VALUES('shard','null');
INSERT INTO "facts" VALUES('targets','[]');
INSERT INTO "facts" VALUES('known','[{"name": "empty", "pack": "*", "target": "*", "verdicts": ["unwritten"], "reason": "not written yet", "expires": "2999-12-31", "file": "known.yaml", "line": 3}]');
INSERT INTO "facts" VALUES('today','"2026-12-25"');
INSERT INTO "facts" VALUES('errors','[]');
INSERT INTO "facts" VALUES('notes','[]');
INSERT INTO "facts" VALUES('seconds','8.043');
CREATE TABLE findings (
    job INTEGER NOT NULL, verdict TEXT NOT NULL, finding TEXT NOT NULL,
    PRIMARY KEY (job, verdict)) WITHOUT ROWID;
INSERT INTO "findings" VALUES(1,'wrong','{"verdict": "wrong", "message": "out[0, 0] is 6; expected 3 (bound: exactly 3)\nPattern (at m=24 n=24 k=8): every element.", "case": "m=1,n=1,k=2", "repro": "muster repro short_loop --pack /stored/pack.yaml --case m=1,n=1,k=2", "map": {"case": "m=24,n=24,k=8,repeats=12", "row_edges": [0, 24], "column_edges": [0, 24], "cells": ["9"], "tile": [4, 4], "stray": null}}');
INSERT INTO "findings" VALUES(2,'unwritten','{"verdict": "unwritten", "message": "out[0, 0] was never written; expected 3 (bound: exactly 3)\nPattern (at m=24 n=24 k=8): every element.", "case": "m=1,n=1,k=2", "repro": "muster repro empty --pack /stored/pack.yaml --case m=1,n=1,k=2", "map": {"case": "m=24,n=24,k=8,repeats=12", "row_edges": [0, 24], "column_edges": [0, 24], "cells": ["9"], "tile": [4, 4], "stray": null}}');
CREATE TABLE instances (
    number INTEGER PRIMARY KEY, pack TEXT NOT NULL, name TEXT NOT NULL, id TEXT NOT NULL,
    target TEXT NOT NULL, record TEXT NOT NULL);
INSERT INTO "instances" VALUES(0,'stored','right','a5d07042d46d73dcf4984a4a','host','{"name":"right","id":"a5d07042d46d73dcf4984a4a","pack":"stored","op":"gemm","target":"host","a":"f32:row","b":"f32:col","ds":[],"out":"f32:row","acc":"f32","epilogue":"identity","tile":[4,4,2],"stages":null,"requires":["k >= 2"],"align":16,"alias":{},"scalars":"f32","split":"none","workspace":0,"zeroed":[],"deterministic":true,"numerics":{"partial":"f32","acc_bits":23,"epilogue_dtype":"f32","function_error":9.5367431640625e-7,"rounding":"nearest","overflow":"wrap","flush":false},"let":{"kernel":"''right''"},"launch":[{"module":{"source":"/stored/kernels.cpp","defines":{}},"symbol":"right","grid":[1,1,1],"block":[1,1,1],"shared":0,"cluster":null,"cooperative":false,"args":["ptr a","ptr b","ptr out","i32 m","i32 n","i32 k"],"when":null}]}');
INSERT INTO "instances" VALUES(1,'stored','short_loop','98c56110ffd7275821233198','host','{"name":"short_loop","id":"98c56110ffd7275821233198","pack":"stored","op":"gemm","target":"host","a":"f32:row","b":"f32:col","ds":[],"out":"f32:row","acc":"f32","epilogue":"identity","tile":[4,4,2],"stages":null,"requires":["k >= 2"],"align":16,"alias":{},"scalars":"f32","split":"none","workspace":0,"zeroed":[],"deterministic":true,"numerics":{"partial":"f32","acc_bits":23,"epilogue_dtype":"f32","function_error":9.5367431640625e-7,"rounding":"nearest","overflow":"wrap","flush":false},"let":{"kernel":"''short_loop''"},"launch":[{"module":{"source":"/stored/kernels.cpp","defines":{}},"symbol":"short_loop","grid":[1,1,1],"block":[1,1,1],"shared":0,"cluster":null,"cooperative":false,"args":["ptr a","ptr b","ptr out","i32 m","i32 n","i32 k"],"when":null}]}');
INSERT INTO "instances" VALUES(2,'stored','empty','00dbdb81db975769179a3f66','host','{"name":"empty","id":"00dbdb81db975769179a3f66","pack":"stored","op":"gemm","target":"host","a":"f32:row","b":"f32:col","ds":[],"out":"f32:row","acc":"f32","epilogue":"identity","tile":[4,4,2],"stages":null,"requires":["k >= 2"],"align":16,"alias":{},"scalars":"f32","split":"none","workspace":0,"zeroed":[],"deterministic":true,"numerics":{"partial":"f32","acc_bits":23,"epilogue_dtype":"f32","function_error":9.5367431640625e-7,"rounding":"nearest","overflow":"wrap","flush":false},"let":{"kernel":"''empty''"},"launch":[{"module":{"source":"/stored/kernels.cpp","defines":{}},"symbol":"empty","grid":[1,1,1],"block":[1,1,1],"shared":0,"cluster":null,"cooperative":false,"args":["ptr a","ptr b","ptr out","i32 m","i32 n","i32 k"],"when":null}]}');
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY, instance INTEGER NOT NULL, test TEXT NOT NULL,
    -- A hash of all that its result depends on, but for the device, whose `model` includes its driver.
    key BLOB, device TEXT NOT NULL DEFAULT '', model TEXT NOT NULL DEFAULT '',
    -- Until it has finished, it has no verdict or counts, and may have a standing to go on from.
    verdict TEXT, reason TEXT NOT NULL DEFAULT '', standing TEXT,
    -- One that could not be built, or had no device, has a verdict but no counts.
    cases INTEGER, failed INTEGER, launches INTEGER, not_run INTEGER,
    -- The result of a carried job is an earlier run's, which has its cases.
    carried INTEGER NOT NULL DEFAULT 0);
INSERT INTO "jobs" VALUES(0,0,'suite (f32, f32, f32, f32, row, col, row)',X'4ACE7354D2526447F3B9DE03326087C2','host:0 (x86_64 CPU)','x86_64 CPU, host, 4 SMs, driver glibc 2.36','passed','',NULL,3,0,4,3,0);
INSERT INTO "jobs" VALUES(1,1,'suite (f32, f32, f32, f32, row, col, row)',X'883FBDA16E538DA45E3E358C4DC90ED8','host:0 (x86_64 CPU)','x86_64 CPU, host, 4 SMs, driver glibc 2.36','wrong','',NULL,3,3,4,3,0);
INSERT INTO "jobs" VALUES(2,2,'suite (f32, f32, f32, f32, row, col, row)',X'A236C07A136FB65B7ACB2D9F77115126','host:0 (x86_64 CPU)','x86_64 CPU, host, 4 SMs, driver glibc 2.36','unwritten','',NULL,3,3,4,3,0);
CREATE TABLE specs (hash INTEGER PRIMARY KEY, text TEXT NOT NULL);
INSERT INTO "specs" VALUES(-8151044118284674337,'m=8,n=8,k=1');
INSERT INTO "specs" VALUES(-1266124726516923343,'m=8,n=8,k=8,probe=heavy,place=skew');
INSERT INTO "specs" VALUES(-607612860303806822,'m=8,n=8,k=8,probe=real,place=start,poison=large,repeats=2');
INSERT INTO "specs" VALUES(2727511512064681470,'m=8,n=8,k=1,probe=real,place=start,poison=large,repeats=2');
INSERT INTO "specs" VALUES(3070027428226619892,'m=8,n=8,k=8');
INSERT INTO "specs" VALUES(4160797077675910015,'m=8,n=8,k=1,probe=heavy,place=skew');
CREATE INDEX passes ON jobs (key, model) WHERE verdict = 'passed';
CREATE INDEX declined ON cases (detail) WHERE verdict = 'unsupported';
COMMIT;
