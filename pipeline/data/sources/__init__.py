"""Where labels and splits come from: named sets, folders, tables, names and archives."""
