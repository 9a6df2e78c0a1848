@rem The Windows machines' compiler. Wine does not wait for a Unix program, so this waits for its exit code.
@start /unix %LAB_CROSS_CC% %*
:wait
@if not exist cc.code goto wait
@set /p code=<cc.code
@del cc.code
@exit /b %code%
