"""Reading packs into tables, and writing instances back in a pack's keys."""
