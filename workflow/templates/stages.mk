# A target for each of oofstack's stages: make blend, make ablate ARGS="crowding --quick"
STAGES = run init features train diagnose blend stack submission report ablate tune select explain leaderboard status \
	import export predict clean upload

# Values reach the command through the environment, so that any path is safe in them.
override DATA := $(value DATA)
override WORKSPACE := $(value WORKSPACE)
export DATA WORKSPACE METRIC TARGET BUDGET JOBS CLUSTER DEVICE
option = $(if $(value $(1)),--$(2) "$$$(1)")

.PHONY: $(STAGES)
.NOTPARALLEL:
$(STAGES): $(BEFORE_STAGES)
	@$(OOFSTACK) $@ $(call option,DATA,data) $(call option,WORKSPACE,workspace) $(call option,METRIC,metric) \
		$(call option,TARGET,target) $(call option,BUDGET,budget) $(call option,JOBS,jobs) \
		$(call option,CLUSTER,cluster) $(call option,DEVICE,device) $(ARGS)
