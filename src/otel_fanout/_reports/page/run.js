// The page of one run shows it open.

byId("list")?.append(...entries.map((entry) => drawRun(entry, true)));
