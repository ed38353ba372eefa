-- From format version 3 to 4. `read-3-as-4.sql` shows the same to a reader that changes nothing.

ALTER TABLE episodes ADD COLUMN timings TEXT; -- JSON: [Timing], for each request that was timed
