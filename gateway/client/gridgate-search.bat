#!/usr/bin/env -S sh # 2>nul
:; # Runs its arguments as a command from PATH. cmd.exe takes these lines for labels, and sh never gets past them.
:; exec "$@"
@%*
@exit /b %errorlevel%
