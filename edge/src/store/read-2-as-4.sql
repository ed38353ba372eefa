-- Shows a store of format 2 as the later scripts would leave it, without copying or changing it.

CREATE TEMP VIEW episodes AS
    SELECT *, 0 AS scorer_revision, NULL AS served, 0.0 AS outage_dollars, NULL AS timings
    FROM main.episodes;
CREATE TEMP VIEW suites AS SELECT *, '[]' AS listing, 0 AS listed FROM main.suites;
CREATE TEMP VIEW tasks AS SELECT *, 0 AS retired FROM main.tasks;
CREATE TEMP TABLE served_models (origin, label, listed, replied, seen);
