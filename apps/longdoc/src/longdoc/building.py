"""The order of the building stages, and what each depends on."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import runkit
import vlmcall
from longdoc import answers, examples, questions
from longdoc.layout import Layout
from longdoc.recipe import Recipe, Role
from longdoc.workshop import Workshop, open_workshop

STAGES = ("documents", "questions", "scores", "answers", "examples")


@dataclass(frozen=True)
class Build:
    recipe: Recipe
    layout: Layout
    stages: tuple[str, ...]
    writes_questions: bool
    ray_address: str | None = None

    def roles(self) -> dict[str, list[Role]]:
        """The roles that each of these stages calls."""
        recipe, share = self.recipe, self.recipe.answers.text_share
        teachers: list[Role] = [answers.whole_document_role(recipe)]
        if recipe.scores_pages:
            teachers = (
                ["text_teacher"] if share == 1 else teachers if share == 0 else [*teachers, "text_teacher"]
            )
        roles: dict[str, list[Role]] = {
            "questions": ["writer"] if self.writes_questions else [],
            "scores": ["extractor"],
            "answers": teachers,
        }
        return {
            stage: roles.get(stage, []) for stage in self.stages if stage != "scores" or recipe.scores_pages
        }

    async def connect(self, models: vlmcall.Models) -> dict[Role, vlmcall.Client]:
        roles = [role for roles in self.roles().values() for role in roles]
        return {role: await models.client(self.recipe.spec(role), role) for role in roles}

    async def run(self, run: runkit.Run, clients: dict[Role, vlmcall.Client]) -> None:
        if self.ray_address and any(client.in_process for client in clients.values()):
            raise runkit.UserError("--ray needs every model on a server; give --base-url")
        identities = {self._key(role): client.identity for role, client in clients.items()}
        runkit.write_json(self.layout.identities, self._last_seen() | identities)
        store = vlmcall.ReplyStore(self.layout.replies)
        in_process = {client.identity for client in clients.values() if client.in_process}
        flow = replace(
            self._flow(identities),
            shared=store,
            # A model here caches the features of only so many pages.
            concurrency=2 if in_process else self.recipe.documents_at_once,
            overlap=len(in_process) < 2,
        )
        if flow.has_work(run):
            await self._check_images(clients)
        try:
            await flow.run(run)
        finally:
            store.close()

    def is_finished(self, run: runkit.Run) -> bool:
        """Whether every stage is current for the models as they were last seen. It needs no server."""
        identities = self._last_seen()
        keys = {self._key(role) for roles in self.roles().values() for role in roles}
        return keys <= identities.keys() and not self._flow(identities).has_work(run)

    def _key(self, role: Role) -> str:
        return runkit.fingerprint(self.recipe.spec(role))

    def _last_seen(self) -> dict[str, str]:
        return dict(runkit.read_json(self.layout.identities)) if self.layout.identities.exists() else {}

    def _flow(self, identities: dict[str, str]) -> runkit.Flow[Workshop]:
        return runkit.Flow(
            self.layout.data("sources" if "documents" in self.stages else "questions"),
            self._steps(identities),
            "doc_id",
            functools.partial(open_workshop, self.recipe, self.layout),
            ray_address=self.ray_address,
            unit_name="document",
        )

    async def _check_images(self, clients: dict[Role, vlmcall.Client]) -> None:
        recipe = self.recipe
        most = (
            min(recipe.scoring.top_k, recipe.pages.max_pages)
            if recipe.scores_pages
            else recipe.pages.max_pages
        )
        counts = {"writer": recipe.questions.max_source_pages, "extractor": 1, "text_teacher": 0}
        for role, client in clients.items():
            if count := counts.get(role, most):
                await client.check_images(count)

    def _steps(self, identities: dict[str, str]) -> list[runkit.Step[Workshop]]:
        recipe = self.recipe
        corpus = [runkit.file_digest(self.layout.data("sources")), recipe.pages]
        shared = [recipe.seed, recipe.grounded]
        work_and_settings: dict[str, tuple[Any, list[object]]] = {
            "documents": (questions.render, []),
            "questions": (questions.ask, [*shared, recipe.questions]),
            "scores": (answers.score, [recipe.page_scoring.affects_scores()]),
            "answers": (answers.answer, [*shared, recipe.method, recipe.scoring, recipe.answers]),
            "examples": (examples.assemble, [recipe.seed, recipe.method, recipe.examples]),
        }
        steps = []
        for stage, roles in self.roles().items():
            work, settings = work_and_settings[stage]
            weights = [identities[self._key(role)] for role in roles]
            # A bad file stops no other, however many there are.
            share = 1 if stage == "documents" else recipe.max_drop_share
            steps.append(
                runkit.Step(stage, self.layout.data(stage), work, [corpus, settings, weights], share)
            )
        return steps
