"""rerun_reader.py RECORDING: what Rerun's own loader makes of it, by entity and component."""

import json
import sys
from collections import defaultdict

from rerun.chunk import McapReader

found = defaultdict(lambda: defaultdict(list))
for chunk in McapReader(sys.argv[1]).stream():
    batch = chunk.to_record_batch()
    for column in batch.column_names:
        if ":" in column and not column.startswith(("tactus_msgs", "Mcap")):
            found[chunk.entity_path][column] += batch[column].to_pylist()
json.dump(found, sys.stdout, default=list)
