"""Reading users' files and writing gxeflow's own, whatever they hold."""
