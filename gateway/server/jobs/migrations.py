"""The store's tables, as the steps that make them."""

# A store's version is how many of these it has had. Add new ones at the end, and never change a released one.
MIGRATIONS = (
    """
    CREATE TABLE jobs (
        id TEXT PRIMARY KEY, owner TEXT NOT NULL, state TEXT NOT NULL, live INTEGER NOT NULL, deadline REAL,
        submitted_at REAL NOT NULL, wall_seconds REAL, cpu_seconds REAL, record TEXT NOT NULL
    );
    CREATE INDEX jobs_by_owner ON jobs (owner, submitted_at, id, state, wall_seconds, cpu_seconds);
    CREATE INDEX jobs_live ON jobs (submitted_at) WHERE live;
    CREATE INDEX jobs_by_deadline ON jobs (deadline) WHERE deadline IS NOT NULL;
    CREATE TABLE contacts (owner TEXT PRIMARY KEY, port INTEGER NOT NULL, proxy TEXT NOT NULL);
    CREATE TABLE pool (only_row INTEGER PRIMARY KEY, view TEXT NOT NULL);
    CREATE TABLE delegations (
        id TEXT PRIMARY KEY, owner TEXT NOT NULL, expires REAL NOT NULL, record TEXT NOT NULL
    );
    """,
    """
    CREATE TABLE usage (
        job TEXT NOT NULL, run TEXT NOT NULL, owner TEXT NOT NULL, account TEXT NOT NULL, vo TEXT, queue TEXT NOT NULL,
        state TEXT NOT NULL, submitted_at REAL NOT NULL, started_at REAL, ended_at REAL,
        wall_seconds REAL, cpu_seconds REAL, cores INTEGER, core_seconds REAL, memory_mib INTEGER,
        PRIMARY KEY (job, run)
    );
    CREATE INDEX usage_by_time ON usage (submitted_at);
    INSERT INTO usage
        SELECT id, '', owner, json_extract(record, '$.account'), json_extract(record, '$.vo'),
            json_extract(record, '$.queue'), json_extract(record, '$.state'), submitted_at,
            json_extract(record, '$.started_at'), json_extract(record, '$.ended_at'),
            wall_seconds, cpu_seconds, cores, cores * wall_seconds, json_extract(record, '$.status.outcome.memory')
        FROM (
            SELECT *, json_extract(record, '$.request.description.count')
                * json_extract(record, '$.request.description.resources.cores') AS cores
            FROM jobs WHERE json_valid(record)
        )
        WHERE json_extract(record, '$.ended_at') IS NOT NULL;
    UPDATE jobs SET record = json_remove(
        json_set(record, '$.front_end', CASE json_extract(record, '$.door') WHEN 'arc' THEN 'rest' ELSE 'gram' END),
        '$.door'
    ) WHERE json_valid(record)
    """,
    """
    ALTER TABLE usage RENAME TO old_usage;
    DROP INDEX usage_by_time;
    CREATE TABLE usage (
        id INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT NOT NULL, run TEXT NOT NULL, is_rerun INTEGER NOT NULL,
        owner TEXT NOT NULL, account TEXT NOT NULL, vo TEXT NOT NULL, fqan TEXT NOT NULL DEFAULT '',
        queue TEXT NOT NULL, manager TEXT NOT NULL DEFAULT '', batch_id TEXT NOT NULL DEFAULT '', state TEXT NOT NULL,
        submitted_at REAL NOT NULL, started_at REAL, ended_at REAL NOT NULL,
        wall_seconds REAL, cpu_seconds REAL, cores INTEGER, core_seconds REAL, memory_mib INTEGER,
        nodes INTEGER NOT NULL DEFAULT 1, platform TEXT NOT NULL DEFAULT '', is_mixed INTEGER NOT NULL DEFAULT 0,
        shares TEXT NOT NULL DEFAULT '[]', UNIQUE (job, run)
    );
    CREATE INDEX usage_by_end ON usage (ended_at);

    -- A record that ran on several platforms has a row for each share. It counts as a job only in the first.
    CREATE VIEW usage_by_platform AS
        SELECT usage.id, ended_at, CAST(ended_at / 86400 AS INTEGER) AS day, owner, vo, queue,
            coalesce(json_extract(value, '$[0]'), platform) AS platform,
            NOT is_rerun AND NOT coalesce(key, 0) AS jobs,
            state = 'failed' AND NOT coalesce(key, 0) AS failed,
            coalesce(wall_seconds, 0) * coalesce(json_extract(value, '$[1]'), 1) AS wall_seconds,
            coalesce(cpu_seconds, 0) * coalesce(json_extract(value, '$[2]'), 1) AS cpu_seconds,
            coalesce(core_seconds, 0) * coalesce(json_extract(value, '$[1]'), 1) AS core_seconds,
            coalesce(memory_mib, 0) AS memory_mib
        FROM usage LEFT JOIN json_each(CASE WHEN is_mixed THEN shares END);

    -- The totals of each day in UTC, so that a report need not read every record.
    CREATE TABLE daily_usage (
        day INTEGER, owner TEXT, vo TEXT, queue TEXT, platform TEXT, jobs INTEGER, failed INTEGER,
        wall_seconds REAL, cpu_seconds REAL, core_seconds REAL, memory_mib INTEGER,
        PRIMARY KEY (day, owner, vo, queue, platform)
    ) WITHOUT ROWID;
    CREATE TRIGGER usage_added AFTER INSERT ON usage BEGIN
        INSERT INTO daily_usage
            SELECT day, owner, vo, queue, platform, jobs, failed, wall_seconds, cpu_seconds, core_seconds, memory_mib
            FROM usage_by_platform WHERE id = new.id
        ON CONFLICT (day, owner, vo, queue, platform) DO UPDATE SET
            jobs = jobs + excluded.jobs, failed = failed + excluded.failed,
            wall_seconds = wall_seconds + excluded.wall_seconds, cpu_seconds = cpu_seconds + excluded.cpu_seconds,
            core_seconds = core_seconds + excluded.core_seconds, memory_mib = max(memory_mib, excluded.memory_mib);
    END;
    CREATE TRIGGER usage_ended_again AFTER UPDATE OF state ON usage BEGIN
        UPDATE daily_usage SET failed = failed + (new.state = 'failed') - (old.state = 'failed')
        WHERE (day, owner, vo, queue, platform)
            = (CAST(new.ended_at / 86400 AS INTEGER), new.owner, new.vo, new.queue, new.platform);
    END;
    INSERT INTO usage (
        job, run, is_rerun, owner, account, vo, queue, state, submitted_at, started_at, ended_at,
        wall_seconds, cpu_seconds, cores, core_seconds, memory_mib
    )
        SELECT job, run,
            EXISTS (
                SELECT 1 FROM old_usage AS earlier
                WHERE (earlier.job, earlier.submitted_at) = (old.job, old.submitted_at) AND earlier.rowid < old.rowid
            ),
            owner, account, coalesce(vo, ''), queue, state, submitted_at, started_at, coalesce(ended_at, submitted_at),
            wall_seconds, cpu_seconds, cores, core_seconds, memory_mib
        FROM old_usage AS old ORDER BY ended_at;
    DROP TABLE old_usage;

    CREATE TABLE traces (
        job TEXT NOT NULL, run TEXT NOT NULL, submitted_at REAL NOT NULL, ended_at REAL NOT NULL, record TEXT NOT NULL,
        PRIMARY KEY (job, run)
    );
    INSERT INTO traces
        SELECT id, json_extract(trace, '$.run'), submitted_at, json_extract(trace, '$.ended_at'), trace
        FROM (SELECT id, submitted_at, trace_of(record) AS trace FROM jobs LIMIT -1)
        WHERE json_extract(trace, '$.ended_at') IS NOT NULL;
    INSERT OR IGNORE INTO traces
        SELECT job, run, submitted_at, ended_at, json_object(
            'id', job, 'run', run, 'identity', owner, 'account', account, 'vo', nullif(vo, ''), 'queue', queue,
            'state', state, 'submitted_at', submitted_at, 'ended_at', ended_at,
            'executions', json(CASE WHEN started_at IS NULL THEN '[]'
                ELSE json_array(json_object('host', '', 'started_at', started_at, 'ended_at', ended_at)) END)
        ) FROM usage;
    CREATE INDEX traces_by_time ON traces (submitted_at, ended_at);
    CREATE INDEX traces_by_identity ON traces (json_extract(record, '$.identity'), submitted_at);
    CREATE INDEX traces_by_account ON traces (json_extract(record, '$.account'), submitted_at);
    CREATE INDEX traces_by_batch_id ON traces (json_extract(record, '$.batch_id'))
        WHERE json_extract(record, '$.batch_id') IS NOT NULL;

    CREATE TABLE events (time REAL NOT NULL, id TEXT NOT NULL, record TEXT NOT NULL, PRIMARY KEY (time, id));

    CREATE TABLE apel_progress (last_usage INTEGER NOT NULL, first_whole_month TEXT NOT NULL);
    INSERT INTO apel_progress VALUES (0, '');
    CREATE TABLE apel_summaries (
        month TEXT, fields TEXT, jobs INTEGER, wall_seconds INTEGER, cpu_seconds INTEGER,
        earliest_end INTEGER, latest_end INTEGER, is_pending INTEGER, PRIMARY KEY (month, fields)
    );
    CREATE TABLE apel_outbox (name TEXT PRIMARY KEY, message TEXT NOT NULL)
    """,
    """
    CREATE TABLE arrays (id TEXT PRIMARY KEY, codes BLOB NOT NULL);
    CREATE TABLE tasks (id TEXT PRIMARY KEY, live INTEGER NOT NULL, deadline REAL, record TEXT NOT NULL);
    CREATE INDEX tasks_live ON tasks (id) WHERE live;
    CREATE INDEX tasks_by_deadline ON tasks (deadline) WHERE deadline IS NOT NULL;
    CREATE TABLE input_stores (folder TEXT PRIMARY KEY, record TEXT NOT NULL)
    """,
    """
    CREATE TABLE uploads (job TEXT, path TEXT, PRIMARY KEY (job, path)) WITHOUT ROWID
    """,
)
