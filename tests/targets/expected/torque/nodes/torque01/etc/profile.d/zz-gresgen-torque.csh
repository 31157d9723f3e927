# Written by gresgen. Change its facts or settings and render again; edits here are lost.
# In a Torque job whose login shell is tcsh, sets the variables that the job hook sets in sh.
if ($?PBS_JOBID && $?loginsh && -r /usr/local/libexec/gresgen-torque/values-for-tcsh.sh) then
    set gresgen_values = ("`/bin/sh /usr/local/libexec/gresgen-torque/values-for-tcsh.sh`")
    while ($#gresgen_values > 1)
        setenv $gresgen_values[1] $gresgen_values[2]:q
        shift gresgen_values
        shift gresgen_values
    end
    unset gresgen_values
endif
