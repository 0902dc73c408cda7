# %% [markdown]
# # From a logistic model to a table and a figure
#
# Who has no health insurance? We take 3,000 working men from a logistic model with a spline to what a paper
# needs: tests of its terms, a table of odds ratios, a figure, and effects in percentage points.

# %%
from pathlib import Path

import gamlite as gl

Path("figures").mkdir(exist_ok=True)

wage = gl.load_dataset("Wage")
men = wage.assign(
    uninsured=wage["health_ins"] == "2. No",
    job=wage["jobclass"].astype(str).str[3:],
    married=wage["maritl"] == "2. Married",
)

# %% [markdown]
# ## The model
#
# The young and the old are often uninsured, so age gets a natural spline. A Type II table tests each term after
# the others, whatever their order in the formula.

# %%
crude = gl.glm("uninsured ~ job", men, family="binomial")
adjusted = gl.glm("uninsured ~ job + education + married + ns(age, df=4)", men, family="binomial")
print(adjusted.anova(kind="II"))

# %% [markdown]
# ## The table
#
# `gl.table` sets the fits side by side. Education and age account for much of the crude association with
# the kind of job. For a paper, call `to_latex()`, `to_markdown()` or `to_html()` on the table.

# %%
print(gl.table(crude, adjusted, exponentiate=True))

# %% [markdown]
# ## The figure
#
# The spline's four rows mean nothing one by one. What a reader wants is the odds ratio at each age against a
# reference age. The band closes at 40, where the ratio is 1 by definition.

# %%
ratios = adjusted.contrasts("age", reference=40, scale="ratio")
ratios.plot().savefig("figures/odds-age.png")
print(adjusted.contrasts("age", at={"age": [20, 30, 60]}, reference=40, scale="ratio"))

# %% [markdown]
# Levels get points and intervals. These four intervals hold together 95 times in 100, by Dunnett's method.

# %%
schooling = adjusted.contrasts("education", reference="2. HS Grad", scale="ratio")
schooling.plot().savefig("figures/odds-education.png")

# %% [markdown]
# ## In percentage points
#
# An odds ratio does not say how many people are affected. `over="rows"` gives every man each kind of job in turn,
# and averages his predicted probability.

# %%
print(adjusted.means("job", over="rows"))
print()
print(adjusted.contrasts("job", over="rows", scale="response"))

# %% [markdown]
# These are associations in survey data. They would be effects only if nothing that the model leaves out bore on
# both the job and the insurance.
