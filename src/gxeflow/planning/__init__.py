"""Working out, before any job runs, which jobs a study needs and what each will take."""
